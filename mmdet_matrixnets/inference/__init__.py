"""From files, arrays and videos to detections, and from those to files."""
