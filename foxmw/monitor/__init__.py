"""Progress, the table by host, the HTML report and Prometheus metrics, all made from events."""
