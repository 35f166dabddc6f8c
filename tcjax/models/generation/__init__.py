"""Video from a timeline of prompts."""
