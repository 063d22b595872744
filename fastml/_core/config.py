"""Facts about this build."""

from pathlib import Path

from threadpoolctl import threadpool_info

from fastml._core import parallel, simd
from fastml._core.threads import active_threads
from fastml._version import __version__


def show_config() -> None:
    """Print the version, OpenMP support, SIMD level, BLAS libraries and default threads."""
    blas = {
        f"{library['internal_api']} {library['version']}"
        for library in threadpool_info()
        if library["user_api"] == "blas"
    }
    openmp = f"yes ({parallel.OPENMP})" if parallel.OPENMP else "NO: every loop runs on one thread"
    print(
        f"fastml:  {__version__}",
        f"OpenMP:  {openmp}",
        f"SIMD:    {simd.level()} (available: {', '.join(simd.levels())})",
        f"BLAS:    {', '.join(sorted(blas)) or 'unknown'}",
        f"threads: {active_threads()}",
        sep="\n",
    )


def get_include() -> str:
    """Find the folder that lets Cython compile ``from fastml.capi cimport ...``.

    Returns
    -------
    str
        A folder for the `include_path` of ``cythonize``. It holds ``fastml/capi.pxd``.
    """
    return str(Path(__file__).resolve().parents[2])
