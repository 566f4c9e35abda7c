"""What exists once in a process: joining the job, signals, inspection and tracing."""
