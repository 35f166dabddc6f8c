"""Published Video-LLMs as models that ground, verify, answer and show their attention."""

from tcjax.models.video_llm.model import VideoLlm, load_video_llm

__all__ = ["VideoLlm", "load_video_llm"]
