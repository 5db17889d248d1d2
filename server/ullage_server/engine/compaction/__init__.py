"""Making a request smaller. Plans are pure: a model's summary is asked for, then passed in."""
