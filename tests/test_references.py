import gymnax
from gymnax.wrappers import LogWrapper

from jaxrl_suite.nets.encoders import MLP
from jaxrl_suite.references import source_hash


def test_an_object_s_hash_follows_its_settings_and_what_it_wraps():
    def objects():
        env, params = gymnax.make("CartPole-v1")
        seas = [gymnax.make("DeepSea-bsuite", size=size)[0] for size in (4, 5)]
        pairs = [(env, params), (env, params.replace(gravity=1.0))]
        return [env, *pairs, *seas, *map(LogWrapper, [env, *seas]), MLP((4,), abs), MLP((5,), abs)]

    first, again = ([source_hash(value) for value in objects()] for _ in range(2))
    assert first == again
    assert len(set(first)) == len(first)
