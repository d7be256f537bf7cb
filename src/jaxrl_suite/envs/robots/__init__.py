"""Robot tasks in which an integer seed names a world, and a whole episode has one cost."""

from jaxrl_suite.envs.robots.base import Robot
from jaxrl_suite.envs.robots.biped import Biped
from jaxrl_suite.envs.robots.minitaur import Minitaur
from jaxrl_suite.envs.robots.quadrotor import Quadrotor

ROBOTS: dict[str, type[Robot]] = {robot.name: robot for robot in (Quadrotor, Biped, Minitaur)}

__all__ = ["ROBOTS", "Biped", "Minitaur", "Quadrotor", "Robot"]
