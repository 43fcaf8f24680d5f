//! Watches a running program and cuts its run into intervals, each with a basic-block vector.
