"""Each operation does what it says, with one draw for all of a sample's frames."""

import jax
import numpy as np
import pytest

from jaxrl_suite.errors import InputError
from jaxrl_suite.imitation.augment import MODES, augment, check_mode
from jaxrl_suite.imitation.config import ImitationConfig

SIDE, COUNT = 24, 400
Y, X = np.indices((SIDE, SIDE))
RAMPS = np.stack([10 * Y + 5, 10 * X + 5, np.full_like(X, 40)], -1).astype(np.uint8)


def changed(mode, frame=RAMPS):
    """Return the first frames. Two equal frames of a sample must stay equal, but for noise."""
    images = np.broadcast_to(np.tile(frame, 2), (COUNT, SIDE, SIDE, 6))
    found = np.asarray(jax.jit(augment, static_argnums=0)(mode, jax.random.key(0), images))
    assert found.dtype == np.uint8
    assert np.array_equal(found[..., :3], found[..., 3:]) == ("noise" not in MODES[mode])
    return found[..., :3].astype(float)


def shares(images, options):
    counts = [(images == option).all((1, 2, 3)).sum() for option in options]
    assert sum(counts) == COUNT
    return np.array(counts) / COUNT


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("flip_lr", [RAMPS, RAMPS[:, ::-1]]),
        ("flip_ud", [RAMPS, RAMPS[::-1]]),
        ("rot90", [np.rot90(RAMPS, turns) for turns in range(4)]),
    ],
)
def test_flips_and_turns_are_equally_likely(mode, options):
    np.testing.assert_allclose(shares(changed(mode), options), 1 / len(options), atol=0.08)


def test_grey_is_the_luma_half_of_the_time():
    frame = np.broadcast_to(np.uint8([200, 100, 50]), RAMPS.shape)
    np.testing.assert_allclose(shares(changed("grey", frame), [frame, 124]), 0.5, atol=0.08)


def test_a_translation_fills_its_range_on_each_axis_and_repeats_edges():
    images = changed("translate_ex")
    moves = (RAMPS[12, 12] - images[:, 12, 12])[:, :2] / 10 / SIDE
    np.testing.assert_allclose([moves.min(0), moves.max(0)], [[-0.3] * 2, [0.3] * 2], atol=0.015)
    assert abs(np.corrcoef(moves.T)[0, 1]) < 0.15
    assert (images[..., 2] == 40).all()


def test_a_rotation_fills_its_range_about_the_middle():
    images = changed("rotate_ex")
    along = images[:, 12, 18] - images[:, 12, 5]
    degrees = np.degrees(np.arctan2(along[:, 0], along[:, 1]))
    np.testing.assert_allclose([degrees.min(), degrees.max()], [-35, 35], atol=1)
    np.testing.assert_allclose(images[:, 11:13, 11:13, :2].mean((1, 2)), 120, atol=0.5)


def test_a_crop_fills_its_ranges_of_area_and_aspect():
    images = changed("crop_ex")
    tall, wide = (images[:, 21, 21] - images[:, 2, 2])[:, :2].T / 190
    np.testing.assert_allclose(np.quantile(tall * wide, [0, 1]), [0.5, 1], atol=0.02)
    np.testing.assert_allclose(np.quantile(wide / tall, [0, 1]), [0.75, 1.333], atol=0.03)


def test_erasing_greys_one_rectangle_half_of_the_time():
    erased = (changed("erase") == 128).all(-1)
    assert np.array_equal(erased, erased.any(2)[:, :, None] & erased.any(1)[:, None])
    areas = erased.mean((1, 2))
    assert (areas > 0).mean() == pytest.approx(0.5, abs=0.08)
    assert areas[areas > 0].mean() == pytest.approx(0.175, abs=0.02)


def test_noise_has_its_deviation():
    assert (changed("noise") - RAMPS)[..., 2].std() == pytest.approx(2.55, abs=0.05)


def test_colour_jitter_turns_hues_and_only_dims_or_lightens_greys():
    frame = np.where(X[..., None] < 12, np.uint8([120, 120, 120]), np.uint8([150, 100, 100]))
    images = changed("colour_jitter_ex", frame)
    assert np.ptp(images[:, 0, 0], axis=1).max() <= 1
    # Y goes as (L + 16)³, and L is 74.2 here.
    np.testing.assert_allclose(np.quantile(images[:, 0, 0], [0, 1]), [106.4, 135.4], atol=1)
    assert set(images[:, 0, -1].argmax(1)) == {0, 1, 2}


def test_every_mode_traces():
    images = jax.ShapeDtypeStruct((2, 8, 8, 6), np.uint8)
    for mode in MODES:
        found = jax.eval_shape(lambda x, mode=mode: augment(mode, jax.random.key(0), x), images)
        assert (found.shape, found.dtype) == (images.shape, images.dtype)
    assert len(MODES) == 26


@pytest.mark.parametrize(
    ("mode", "shape", "dtype", "cause"),
    [
        ("noise", (4,), np.float32, "uint8 images"),
        ("all", (84, 84, 4), np.uint8, "RGB frames"),
        ("rot90", (8, 9, 3), np.uint8, "square images"),
    ],
)
def test_a_mode_that_cannot_apply_is_refused(mode, shape, dtype, cause):
    with pytest.raises(InputError, match=cause):
        check_mode(mode, jax.ShapeDtypeStruct(shape, dtype))


def test_other_names_are_errors():
    with pytest.raises(InputError, match=r"aug_mode='colour_jitter_mid'.* unknown"):
        ImitationConfig.parse({"aug_mode": "colour_jitter_mid"})
