"""What the numbers of a run show, in words and as report.html."""
