"""Ships configs/ inside the package, which pyproject.toml cannot say beside a search for packages."""

from setuptools import find_namespace_packages, setup

setup(
    packages=[*find_namespace_packages(include=["tcjax*"], exclude=["*__pycache__"]), "tcjax.recipes"],
    package_dir={"tcjax.recipes": "configs"},
)
