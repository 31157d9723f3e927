"""Which cases of the slow tests `make test` runs, to keep CI under 15 minutes. `make test-all` runs them all."""

from collections import defaultdict

# The start of a test's id, and how many cases of each test function under it are run. The first match counts.
CASES_RUN = {
    "tests/vm/test_verify.py::test_verify_and_lint_give_the_same_verdict": 0,
    "tests/plays/test_ssh.py": 1,
    "tests/plays/test_slices.py": 0,
    "tests/plays/test_drift.py::test_each_kind_of_change": 0,
    "tests/plays/test_drift.py::test_it_fails_if_no_host_answers": 0,
    "tests/plays/test_site.py::test_it_installs_what": 1,
    "tests/plays/test_site.py::test_one_serial_run": 1,
    "tests/plays/test_site.py::test_nodes_outside_the_limit": 1,
    "tests/plays/test_site.py::test_a_sites_own_gres_conf": 1,
    "tests/plays/test_site.py": 0,
    "tests/plays/test_modules.py": 1,
    "tests/release/test_install.py::test_a_git_url": 0,
    "tests/release/test_install.py::test_the_galaxy_tarball": 0,
    "tests/working_cluster/test_histories.py": 2,
    "tests/working_cluster/": 1,
    "tests/real_slurm/test_boot.py::test_slurm_20_11": 0,
    "tests/real_slurm/test_binding.py": 3,
    "tests/real_slurm/": 2,
    "tests/adopt/test_random_sites.py": 2,
    "tests/core/test_baseline.py::test_a_run_killed": 0,
    "tests/core/test_baseline.py": 2,
    "tests/deploy/test_plan.py": 2,
    "tests/drift/test_kinds.py": 7,
    "tests/lint/test_differential.py": 11,
    "tests/lint/test_rendered.py": 7,
    "tests/targets/test_boot_program.py": 2,
}


def left_out(items):
    """Return the cases that a sampled run leaves out. Those that stay are spread evenly over each function's cases."""
    functions = defaultdict(list)
    for item in items:
        functions[item.nodeid.partition("[")[0]].append(item)
    left = []
    for name, cases in functions.items():
        count = next((count for start, count in CASES_RUN.items() if name.startswith(start)), len(cases))
        kept = {len(cases) - 1 - step * len(cases) // count for step in range(count)}
        left += [case for index, case in enumerate(cases) if index not in kept]
    return left
