"""What a head is trained to do. A new objective is a file here, and a line in `choice.py`."""
