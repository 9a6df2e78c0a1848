"""A real collector that holds made-up ads."""

from tests.lab import Pool, wait_until


class Collector(Pool):
    def __init__(self):
        super().__init__([], daemons=["COLLECTOR"])

    def advertise(self, ads, extra=b""):
        """Sends slot ads as a startd would. `extra` is one more line for each."""

        def literal(value):
            return f'"{value}"' if isinstance(value, str) else value

        texts = ("".join(f"{name} = {literal(value)}\n" for name, value in ad.items()) for ad in ads)
        address = b'MyAddress = "<127.0.0.1:1>"\n'
        (self.folder / "ads").write_bytes(b"\n".join(text.encode() + address + extra for text in texts))
        self.run("condor_advertise", "-multiple", "UPDATE_STARTD_AD", self.folder / "ads")
        wait_until(lambda: {ad["Name"] for ad in ads} <= self.slot_names())

    def slot_names(self):
        return set(self.run("condor_status", "-constraint", "Absent =?= true || true", "-af", "Name").split())

    def forget(self, constraint):
        query = f'MyType = "Query"\nTargetType = "Machine"\nRequirements = {constraint}\n'
        self.run("condor_advertise", "INVALIDATE_STARTD_ADS", "-", input=query)

    def cluster_ads(self):
        return {ad["GlueSubClusterName"]: ad for ad in self.ads("condor_status", "-subsystem", "GridCluster")}
