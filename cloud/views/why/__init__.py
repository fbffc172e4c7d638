"""Why a rule is silent on a device, in one sentence, and where a stored result came from."""
