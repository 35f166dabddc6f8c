"""One training loop, and a folder for each task that it trains.

- From Python: `launch` trains a recipe, or has `machines` compile its step for GPUs.
- What to train: `tasks` (the interface and the table of tasks) and `recipe` (settings from TOML).
- The loop: `loop`, `step`, `stopping` and `logs`.
- The run folder: `run`, `checkpoints`, `selection` and `lock`.
- Several devices or hosts: `sharding`, `hosts` and `cluster`.
- Shared by the tasks that read features: `preparation`, `text_encoder` and `terms`.
"""
