"""Another site's schedd, with no machines of its own, that reaches a gateway through the grid universe."""

from tests.lab.pool import Pool


class SideSchedd(Pool):
    """With `routes`, the text that `gridgate routes` prints, it also runs a job router."""

    def __init__(self, credentials, routes=""):
        self.routes = routes
        self.ca_dir = credentials.ca_dir
        # Seconds, where a real schedd takes minutes.
        quick = ["GRIDMANAGER_JOB_PROBE_INTERVAL", "GRIDMANAGER_CONTACT_SCHEDD_DELAY", "JOB_ROUTER_POLLING_PERIOD"]
        settings = dict.fromkeys(quick, 1) | {"ARC_GAHP_LOG": "/dev/null"}  # or it stays behind in /tmp
        super().__init__([], ["COLLECTOR", "SCHEDD", *(["JOB_ROUTER"] if routes else [])], settings)

    def configure(self):
        super().configure()
        with self.config.open("a") as config:
            config.write(f"{self.routes}\n")

    def command(self):
        return ["env", f"X509_CERT_DIR={self.ca_dir}", *super().command()]

    def job(self, cluster):
        """Its ad, from the queue or else the history."""
        ads = self.ads("condor_q", str(cluster)) or self.ads("condor_history", str(cluster), "-limit", "1")
        return ads[0] if ads else {}
