"""The frozen records that pass from one stage to the next."""
