"""A KUKA arm in PyBullet carries a load to a goal. The seed draws the goal, load and first pose.

It needs `pip install pybullet`. Train it with `jaxrl train examples/reach.yaml`.
"""

from pathlib import Path

import gymnasium
import numpy as np
import pybullet
import pybullet_data
from pybullet_utils.bullet_client import BulletClient

JOINTS, HAND = range(7), 6
HOME = np.array([0.0, 0.4, 0.0, -1.4, 0.0, 1.0, 0.0])
GOALS = (0.35, -0.35, 0.3), (0.7, 0.35, 0.75)
"""The corners of the box in which a goal lies, in metres from the base."""
STEPS, SUBSTEPS, SECONDS = 20, 3, 1 / 60
TORQUES = [100, 100, 60, 60, 30, 10, 10]
FAR = 0.5


class Reach(gymnasium.Env):
    """Actions are the joints' speeds. Being near the goal pays, and a return lies in [0, 1]."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    action_space = gymnasium.spaces.Box(-2, 2, (7,))
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (10,))

    def __init__(self, heaviest=5.0, render_mode=None):
        self.heaviest, self.render_mode = heaviest, render_mode
        self.world = world = BulletClient(pybullet.DIRECT)  # Each copy has a world of its own.
        world.setGravity(0, 0, -9.81)
        world.setTimeStep(SECONDS)
        urdf = Path(pybullet_data.getDataPath(), "kuka_iiwa", "model.urdf")
        self.arm = world.loadURDF(str(urdf), useFixedBase=True)
        ball = world.createVisualShape(pybullet.GEOM_SPHERE, radius=0.04, rgbaColor=(0, 0.7, 0, 1))
        self.marker = world.createMultiBody(baseVisualShapeIndex=ball)

    def reset(self, *, seed=None, options=None):
        """Set everything that an episode changes, so that the seed alone decides the next."""
        super().reset(seed=seed)
        random, world = self.np_random, self.world
        self.goal, self.time = random.uniform(*GOALS), 0
        world.resetBasePositionAndOrientation(self.marker, self.goal, (0, 0, 0, 1))
        world.changeDynamics(self.arm, HAND, mass=0.3 + random.uniform(0, self.heaviest))
        for joint, angle in zip(JOINTS, HOME + random.uniform(-0.1, 0.1, 7), strict=True):
            world.resetJointState(self.arm, joint, angle, targetVelocity=0)
        return self._observe()[0], {}

    def step(self, action):
        self.world.setJointMotorControlArray(
            self.arm, JOINTS, pybullet.VELOCITY_CONTROL, targetVelocities=action, forces=TORQUES
        )
        for _ in range(SUBSTEPS):
            self.world.stepSimulation()
        self.time += 1
        obs, distance = self._observe()
        reward = max(0, 1 - distance / FAR) / STEPS
        return obs, reward, False, self.time == STEPS, {"distance": distance}

    def render(self):
        view = self.world.computeViewMatrix((1.4, -1.2, 1.0), (0.3, 0, 0.45), (0, 0, 1))
        lens = self.world.computeProjectionMatrixFOV(45, 4 / 3, 0.1, 10)
        pixels = self.world.getCameraImage(320, 240, view, lens)[2]
        return np.asarray(pixels, np.uint8).reshape(240, 320, 4)[..., :3]

    def close(self):
        self.world.disconnect()

    def _observe(self):
        """Evolution does not normalise observations, so these are scaled to about 1."""
        angles = [state[0] for state in self.world.getJointStates(self.arm, JOINTS)]
        hand = self.world.getLinkState(self.arm, HAND, computeForwardKinematics=True)[0]
        gap = self.goal - hand
        return np.concatenate([5 * gap, angles - HOME], dtype=np.float32), np.linalg.norm(gap)
