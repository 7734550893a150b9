"""Finding the copies of a photo, and the frames of one clip, from small grey thumbnails.

There are three steps. A short descriptor proposes a few likely partners for each thumbnail. Each
such pair is aligned, and what still differs is measured. The pair is then judged against how much
the set's other pictures differ, since some sets are far more uniform than others.

A match is a row of three numbers: a query's index, a known picture's index, and the query's pose.
"""
