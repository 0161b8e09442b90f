"""The two collectors, the loop, the policy and its evaluation. Nothing here touches a file."""
