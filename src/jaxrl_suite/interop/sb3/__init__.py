"""Reading the PPO models of Stable-Baselines3, without torch and without running their pickles."""

from jaxrl_suite.interop.format import ForeignFile, Format, Imported
from jaxrl_suite.interop.sb3.archive import is_model
from jaxrl_suite.interop.sb3.zoo import model_in
from jaxrl_suite.run.request import Request


class StableBaselines3(Format):
    """A model's zip, or its folder in the zoo."""

    holds, takes_normalizer = "model", True

    def recognises(self, file: ForeignFile, changes: Request) -> bool:
        return file.path.is_dir() or is_model(file.path)

    def read(self, file: ForeignFile, changes: Request) -> Imported:
        from jaxrl_suite.interop.sb3.importing import read_sb3

        path = model_in(file.path) if file.path.is_dir() else file.path
        return read_sb3(path, changes, file.vec_normalize)
