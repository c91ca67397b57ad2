"""Reading the run of a captured suite by module path."""

import kernelgold


def path_of(case_id):
    return case_id.rpartition("/")[2]


def statuses(run):
    return {path_of(each.case): each.status for each in run.results}


def not_passed(suite, kernels, **options):
    run = kernelgold.check(suite, kernels=kernels, **options)
    return {path: status for path, status in statuses(run).items() if status != "pass"}


def said(run, path):
    (result,) = (each for each in run.results if path_of(each.case) == path)
    return " ".join(map(str, result.findings))
