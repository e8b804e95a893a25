"""Finding the frames on which a segmentor fails, without labels."""
