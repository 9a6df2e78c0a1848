"""The status page's commands, and a shell with the real clients to paste them into."""

import re
import shutil

from lxml import html

from tests.lab.gateway import GRIDGATE
from tests.lab.rest import Rest
from tests.lab.user import succeeded
from tests.lab.waiting import wait_until


def shown_commands(gateway, client):
    """The page's commands for one client, by the id of their card."""
    with Rest(gateway) as rest:
        wait_until(lambda: rest.get("/").status == 200, "the pool to be published")
        page = html.fromstring(rest.get("/").body)
    return {code.xpath("ancestor::*/@id")[-1]: code.text for code in page.xpath(f"//code[@class='for-{client}']")}


class Shell:
    """A user's shell in a new folder. With a `schedd` it runs as the user's account, because a schedd refuses root."""

    def __init__(self, user, folder, schedd=None):
        self.user, self.folder = user, folder
        folder.mkdir()
        proxy = shutil.copy(user.proxy, folder / "proxy")
        environment = user.environment | {"HOME": str(folder), "X509_USER_PROXY": str(proxy)}
        self.options = {"cwd": folder, "env": environment}
        if schedd:
            environment |= {name: schedd.environment[name] for name in ("CONDOR_CONFIG", "PATH")}
            self.options["user"] = user.account
            for path in (folder, proxy):
                shutil.chown(path, user.account)
        environment["PATH"] += f":{GRIDGATE.parent}"

    def paste(self, command):
        return succeeded(self.user.run("sh", "-c", command, **self.options)).stdout

    def output_of(self, command):
        """Paste a command, and get its job's output. For ARC, that takes the further commands that the page names."""
        printed = self.paste(command)
        if job := re.search(r"jobid: (\S+)", printed):
            wait_until(lambda: re.search("Finished|Failed", self.paste("arcstat -a")), "the ARC job to end", 100)
            return self.paste(f"arccat {job[1]}")
        return printed
