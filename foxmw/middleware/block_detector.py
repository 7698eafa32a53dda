from foxmw.config.schema import BlockDetectorOptions
from foxmw.middleware.layer import Layer


class BlockDetector(Layer[BlockDetectorOptions]):
    section = "block_detector"
