"""Running rollouts: selecting tasks, scheduling groups, the rollout lifecycle, and scoring."""
