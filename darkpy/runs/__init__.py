"""Run folders: what training leaves behind, and how to find it again."""
