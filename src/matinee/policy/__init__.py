"""Using a trained agent: acting, evaluating, watching and exporting."""
