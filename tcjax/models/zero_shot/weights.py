"""What each term counts for, in natural logarithms of odds. All are fitted by maximum likelihood.

`benchmarks/accuracy/fit_frames.py` and `fit_speech.py` fit them and print these tables.
"""

# Which span a sentence happens in, by `Frames` and by `Speech`.
FRAMES = {
    "open ends": 1.34,
    "whole video": -2.57,
    "cuts": 1.75,
    "coherence": 2.89,
    "novelty": 2.72,
    "motion": 3.01,
    "odd length": -5.21,
    "ends within a loop": -4.62,
    "long scene": -2.42,
    "long scene that shows it": 1.32,
    "soft maximum": 0.22,
    "rows that show it": 0.21,
    "rows that lack it": -0.22,
    "rise in the video": 0.71,
    "better elsewhere": -0.31,
}
SPEECH = {
    "log length": -1.25,
    "odd length": -0.64,
    "meaning": 0.42,
    "words covered": 0.56,
    "words' density": 1.62,
}

# Whether it happens at all, where half of all sentences do.
SEEN = {"constant": -2.8, "peak": 0.39, "log seconds": -0.2}
HEARD = {"constant": -3.12, "cosine": 8.89, "words": 5.59, "log cues": -0.45}

# Whether a further span is another occurrence.
AGAIN = {"constant": -1.36, "presence": 0.24, "shortfall": -0.3, "dip": 1.27}
