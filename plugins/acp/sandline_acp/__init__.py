"""Agent Client Protocol agents in any sandbox."""

from sandline_acp._agent import Agent, AgentFailed, run_prompt, start_agent

__all__ = ["Agent", "AgentFailed", "run_prompt", "start_agent"]
