"""Compile the Cython modules, and csrc/ops.c once for each type and instruction set.

Two environment variables change the build: FASTML_OPENMP=0 allows a build without
threads, and FASTML_SANITIZE=1 turns on bounds checks, ASan and UBSan.
"""

import os
import sys
import sysconfig
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

SANITIZE = os.environ.get("FASTML_SANITIZE") == "1"
SANITIZER_FLAGS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g1"]
# Never -ffast-math: linking with it turns on flush-to-zero in the whole process.
GCC_FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd"]
# Cython's code for memory views, which would otherwise be half of every module.
CYTHON_SUPPORT = "fastml._core.cython_support"
# These add only a product of bytes, so they share the float64 table of the level below.
BYTE_LEVELS = ("vnni", "dotprod")


def simd_levels(target: str, msvc: bool) -> dict[str, list[str]]:
    """Each instruction set's flags. That of another architecture compiles to nothing."""
    avx512 = ["-mavx512f", "-mavx512bw", "-mfma"]
    x86 = {"avx2": ["-mavx2", "-mfma"], "avx512": avx512, "vnni": [*avx512, "-mavx512vnni"]}
    if "universal" in target or target.count("-arch") > 1:
        # One command compiles both of macOS's slices, and the arm64 one must not see these.
        for level, flags in x86.items():
            x86[level] = [word for flag in flags for word in ("-Xarch_x86_64", flag)]
    elif "x86_64" not in target and "amd64" not in target:
        x86 = {level: [] for level in x86}
    elif msvc:
        x86 = {"avx2": ["/arch:AVX2"], "avx512": ["/arch:AVX512"], "vnni": ["/arch:AVX512"]}
    dotprod = ["-march=armv8.2-a+dotprod"] if "aarch64" in target else []  # Apple's default
    return {"baseline": [], **x86, "neon": [], "dotprod": dotprod}


class BuildExtensions(build_ext):
    """Add the SIMD tables to the module that dispatches, and OpenMP to the one that loops."""

    def build_extensions(self) -> None:
        self.msvc = self.compiler.compiler_type == "msvc"
        flags = ["/O2", "/std:c11"] if self.msvc else GCC_FLAGS
        if SANITIZE:
            flags = [*flags, *SANITIZER_FLAGS, "-O1", "-UNDEBUG", "-fno-wrapv"]
        for extension in self.extensions:
            extension.extra_compile_args += flags
            extension.extra_link_args += SANITIZER_FLAGS if SANITIZE else []
            if extension.name == "fastml._core.parallel":
                self.add_openmp(extension)
        # The longest job starts first.
        self.extensions.sort(key=lambda extension: extension.name != "fastml._core.simd")
        self.parallel = self.parallel or os.cpu_count()
        super().build_extensions()

    def build_extension(self, extension: Extension) -> None:
        if extension.name == "fastml._core.simd":
            self.add_simd_tables(extension)
        super().build_extension(extension)

    def add_simd_tables(self, extension: Extension) -> None:
        target = os.environ.get("ARCHFLAGS") or sysconfig.get_platform()
        extension.sources.append("csrc/dispatch.c")
        for level, level_flags in simd_levels(target, self.msvc).items():
            for bits in ("32",) if level in BYTE_LEVELS else ("32", "64"):
                table = f"fm_{level}_{bits}"
                extension.extra_objects += self.compiler.compile(
                    ["csrc/ops.c"],
                    output_dir=str(Path(self.build_temp, table)),
                    macros=[(f"FM_{level.upper()}", "1"), ("FM_BITS", bits), ("FM_TABLE", table)],
                    extra_postargs=extension.extra_compile_args + level_flags,
                )

    def add_openmp(self, extension: Extension) -> None:
        if os.environ.get("FASTML_OPENMP") == "0":
            print("fastml: building WITHOUT OpenMP; every loop will run on one thread")
            return
        if self.msvc:
            compile_flags, link_flags = ["/openmp"], []
        elif sys.platform == "darwin":
            compile_flags, link_flags = ["-Xpreprocessor", "-fopenmp"], ["-lomp"]
        else:
            compile_flags = link_flags = ["-fopenmp"]
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("#include <omp.h>\nint main(void) { return !omp_get_max_threads(); }")
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=compile_flags)
                linking = link_flags + os.environ.get("LDFLAGS", "").split()
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=linking)
            except (CompileError, LinkError) as error:
                raise SystemExit(
                    "fastml: this C compiler cannot build OpenMP code. Clang needs libomp: on "
                    "macOS, conda-forge's `compilers` and `llvm-openmp`, or Homebrew's `libomp` "
                    "with its folders in CPPFLAGS and LDFLAGS, as docs/platforms.md shows. "
                    "Or set FASTML_OPENMP=0 for a one-thread build."
                ) from error
        extension.extra_compile_args += compile_flags
        extension.extra_link_args += link_flags


def extensions() -> list[Extension]:
    """One for each .pyx file, translated to C on every core."""
    c_files = sorted(str(path) for path in Path("csrc").iterdir())
    ours = [
        Extension(
            ".".join(path.with_suffix("").parts),
            [path.as_posix()],
            include_dirs=["csrc"],
            depends=c_files if path.stem == "simd" else ["csrc/ops.h", "csrc/team.h"],
        )
        for path in sorted(Path("fastml").rglob("*.pyx"))
    ]
    return cythonize(
        [*ours, Extension(CYTHON_SUPPORT, [])],
        shared_utility_qualified_name=CYTHON_SUPPORT,
        nthreads=os.cpu_count(),
        build_dir="build/cython-checked" if SANITIZE else "build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": SANITIZE,
            "initializedcheck": SANITIZE,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    )


if __name__ == "__main__":  # Cython's workers may import this file
    setup(cmdclass={"build_ext": BuildExtensions}, ext_modules=extensions())
