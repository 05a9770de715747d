"""One folder for each feature, with its operations, tasks, results and asyncio twin."""
