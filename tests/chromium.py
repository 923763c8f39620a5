"""Loading a page in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


def body_as_json(url, profile, *more_flags):
    """The JSON that a page's scripts leave as the whole text of its body."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("needs Chromium on the PATH")
    flags = [*QUIET.split(), f"--user-data-dir={profile}", "--dump-dom", *more_flags]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    done = subprocess.run([browser, *flags, url], capture_output=True, check=True, timeout=120)
    return json.loads(html.unescape(re.search(r"(?s)<body>(.*)</body>", done.stdout.decode())[1]))
