"""Simulations of HAMi: its Ascend device plugin, its scheduler and webhook, and Volcano's HAMi mode."""
