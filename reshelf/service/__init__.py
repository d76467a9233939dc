"""The HTTP service: `server` starts the worker processes, each of which runs `app` behind `http.dispatcher`."""
