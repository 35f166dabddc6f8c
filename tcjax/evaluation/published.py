"""CON's two benchmarks, and the scores that papers report on them. tcjax has measured none of these."""

from typing import NamedTuple

CHARADES, ACTIVITYNET = "Charades-CON", "ActivityNet-CON"

BENCHMARKS = {
    "1939b28f18d71c04108e2cb2": CHARADES,
    "61030f36c4496d639309d2c7": ACTIVITYNET,
    "fc128acac9f5495142e00b8dbda6ff1b2b023f13d39ba830ec07b236cfb3f8a7": CHARADES,
    "31babd2f9ba4661d7ed8cad0ff11180ea8e5f5dccec32722a080726d056f9223": ACTIVITYNET,
}
"""By the digest of their queries, and by the SHA-256 of the official files."""

_JUNG = "Jung et al., CVPR 2025, arXiv:2411.12951"
_LI = "Li et al., arXiv:2510.08138"
_PROBES = ("rephrased", "shifted", "holistic", "compositional")


class Published(NamedTuple):
    """Ground, and then R-Ground, S-Ground, H-Verify and C-Verify, as summaries of the papers give them."""

    system: str
    source: str
    ground: float
    relative: tuple[float, float, float, float]
    absolute: tuple[float, float, float, float] | None = None

    @property
    def scores(self) -> dict[str, float]:
        """Where a summary gives no absolute scores, they follow from the relative ones."""
        absolute = self.absolute or [round(value * self.ground / 100, 1) for value in self.relative]
        scores = {"con/ground": self.ground}
        for kind, values in (("absolute", absolute), ("relative", self.relative)):
            scores |= {f"con/{probe}/{kind}": value for probe, value in zip(_PROBES, values, strict=True)}
        return scores


PUBLISHED = {
    CHARADES: (
        Published("Video-LLaVA", _JUNG, 9.4, (80.8, 30.3, 52.8, 50.0)),
        Published("VTimeLLM", _JUNG, 27.3, (83.2, 26.9, 43.7, 49.8)),
        Published("TimeChat", _JUNG, 30.5, (82.1, 18.5, 45.9, 51.2)),
        Published("GPT-4o", _JUNG, 28.5, (74.3, 32.8, 62.4, 71.3)),
        Published("Gemini 1.5", _JUNG, 34.6, (85.7, 71.7, 65.8, 70.8)),
        Published("TimeChat, VTune", _LI, 76.2, (90.8, 47.5, 58.8, 55.7), (69.2, 36.2, 44.8, 42.4)),
        Published("TimeChat, VTune and TCAS", _LI, 83.3, (90.1, 47.4, 63.5, 61.0), (75.0, 39.5, 52.9, 50.8)),
        Published("Qwen2.5-VL, VTune", _LI, 28.3, (62.0, 21.1, 53.3, 52.1), (17.5, 6.0, 15.1, 14.8)),
        Published("Qwen2.5-VL, VTune and TCAS", _LI, 34.0, (67.5, 23.7, 57.6, 54.3), (23.0, 8.1, 19.6, 18.5)),
    )
}
