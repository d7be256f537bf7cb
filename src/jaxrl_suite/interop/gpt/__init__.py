"""Checkpoint datasets in G.pt's layout, from and to runs of PPO."""

from jaxrl_suite.interop.format import Format
from jaxrl_suite.run.plan import Plan
from jaxrl_suite.run.sink import Sink
from jaxrl_suite.store.folder import RunFolder
from jaxrl_suite.store.manifest import RunManifest


class GPT(Format):
    """A dataset is written during training. `importing` reads one of its checkpoints."""

    def open_sink(
        self, plan: Plan, folder: RunFolder, saved: RunManifest | None, new_id: str
    ) -> Sink | None:
        if not (plan.sweep.saved_values()["dataset"] or (saved and saved.config.get("dataset"))):
            return None  # Spare most runs the import.
        from jaxrl_suite.interop.gpt.dataset_writer import dataset_sink

        return dataset_sink(plan, folder, saved, new_id)
