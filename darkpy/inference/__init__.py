"""Using a trained network: loading it, predicting, explaining and measuring."""
