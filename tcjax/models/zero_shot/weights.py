"""What each term counts for, in natural logarithms of odds. All are fitted by maximum likelihood.

`benchmarks/accuracy/fit_frames.py` and `fit_speech.py` fit them and print these tables.
"""

# Which span a sentence happens in, by `Frames` and by `Speech`.
FRAMES = {
    "open ends": 1.37,
    "whole video": -2.32,
    "cuts": 1.84,
    "coherence": 2.58,
    "novelty": 2.54,
    "motion": 3.31,
    "odd length": -4.93,
    "ends within a loop": -5.05,
    "long scene": -2.8,
    "long scene that shows it": 0.99,
    "soft maximum": 0.23,
    "rows that show it": 0.3,
    "rows that lack it": -0.21,
    "rise in the video": 0.69,
    "better elsewhere": -0.32,
}
SPEECH = {
    "log length": -1.25,
    "odd length": -0.64,
    "meaning": 0.42,
    "words covered": 0.56,
    "words' density": 1.62,
}

# Whether it happens at all, where half of all sentences do.
SEEN = {"constant": -2.85, "peak": 0.4, "log seconds": -0.22}
HEARD = {"constant": -3.12, "cosine": 8.89, "words": 5.59, "log cues": -0.45}

# Whether a further span is another occurrence.
AGAIN = {"constant": -1.02, "presence": -0.08, "shortfall": -0.64, "dip": 1.48}
