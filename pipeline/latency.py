def latency_model(settings):
    return None
