"""A user's layer, in one file: it labels requests, and spaces those to each host."""

from pydantic import Field

from foxmw import Layer, LayerOptions
from foxmw.config.values import Duration


class CourtesyOptions(LayerOptions):
    contact: str = Field("nobody", description="Sent in the From header.")
    pause: Duration = Field(0.0, description="The time between requests.")

    settings = {"CONTACT": "contact"}

    def differences(self, settings):
        yield f"requests name {self.contact}"

    def limits(self, host):
        return {"pause": self.pause}


class Courtesy(Layer[CourtesyOptions]):
    section = "courtesy"

    def limit(self, limits, options):
        limits.own.space(options.pause)

    def handle(self, job, fetch, options):
        job.request.headers["From"] = options.contact
        return fetch(job)
