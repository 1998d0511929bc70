import subprocess

from tokenmill.report import shell_quoted


def test_a_shell_reads_each_quoted_word_back_and_sql_stays_readable():
    words = ["", "a b", "lang = 'en'", "'$HOME'", "'`ls`'", "'\"", "'\\", "'!!'", "it's *", "'\n'"]
    script = "printf '%s\\0' " + " ".join(map(shell_quoted, words))
    assert subprocess.check_output(["sh", "-c", script], text=True).split("\0")[:-1] == words
    assert shell_quoted("lang = 'en'") == "\"lang = 'en'\""
