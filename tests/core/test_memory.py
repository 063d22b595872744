import pytest

from fastml._core import memory

GIB = 2**30


@pytest.mark.parametrize("controller", ["", "memory"])
def test_the_tightest_ancestor_of_a_nested_cgroup_counts(controller, tmp_path, monkeypatch):
    limit_file, usage_file, prefix = memory._CGROUP_NAMES[controller]
    for group, limit in (("a", GIB), ("a/b", 8 * GIB), ("a/b/c", "max")):
        folder = tmp_path / controller / group
        folder.mkdir(parents=True)
        (folder / limit_file).write_text(f"{limit}\n")
        (folder / usage_file).write_text(f"{GIB - 1000}\n")
        counters = {"anon": 5, "shmem": 7, "active_file": 20, "inactive_file": 4}
        lines = [f"{prefix}{name} {size}\n" for name, size in counters.items()]
        (folder / "memory.stat").write_text("".join(lines))
    (tmp_path / "membership").write_text(f"3:cpu:/x\n0:{controller}:/a/b/c\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    assert memory.available_memory() == 1024
    with pytest.raises(MemoryError, match=r"about 0\.5 GiB.*Do less"):
        memory.require_memory(GIB / 2, "This", "Do less.")
