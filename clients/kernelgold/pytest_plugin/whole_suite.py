"""The test that `--kernelgold-suite` repeats for each case."""

from kernelgold.pytest_plugin.fixtures import CaseItem


def test_case(kernelgold_case: CaseItem) -> None:
    kernelgold_case.run_kernels_file()
