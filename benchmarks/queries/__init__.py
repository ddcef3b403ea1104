"""Times queries through HTTP.

`__main__` has the measurements, and `workload` the assets and filters. `projects` starts the server and loads the
assets, with the direct access in `database`. `users` sends the requests, and `fiftyone_peer` asks FiftyOne the same.
"""
