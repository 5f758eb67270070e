"""Data for detection: YOLO's text labels, Pascal VOC, COCO and CVAT."""
