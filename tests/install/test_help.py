from harness import BIN, ROOT, run


def test_the_commands_page_is_current(tmp_path):
    page = tmp_path / "commands.md"
    run("cmake", f"-DRANKWISE={BIN}/rankwise", f"-DOUTPUT={page}", "-P", ROOT / "cmake/CommandPages.cmake")
    assert run(BIN / "rankwise", "exec", "--help").stdout in page.read_text()
    remedy = "run: cmake --build build --target commands_page"
    assert (ROOT / "docs" / "commands.md").read_text() == page.read_text(), remedy


def test_exec_leaves_help_after_the_program_to_the_program():
    program = ["sh", "-c", 'echo "$@"', "sh", "--help", "-h"]
    for own in [[], ["--"], ["--strategy", "none"], ["--strategy=none", "--override-launcher"]]:
        assert run(BIN / "rankwise", "exec", *own, *program).stdout == "--help -h\n"
    assert run(BIN / "rankwise", "exec", "--strategy", "none", "--help").stdout.startswith("usage: ")
    assert run(BIN / "rankwise", "status", "some-run", "--help").stdout.startswith("usage: ")
