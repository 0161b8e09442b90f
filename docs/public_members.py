"""A Griffe extension, for the entries that mkdocstrings writes in api.md."""

import griffe

# Members that only Matinee's own modules use.
INTERNAL = {
    "Config": "NETWORKS USUAL_ENVS USUAL_ROLLOUT rollout_size update_size recurrent_size resolve with_budget",
    "Episodes": "of columns success_rate",
    "Evaluation": "of_returns",
    "Learner": "REGISTRY",
    "Policy": "weights unstacked stored acting_spaces draw_noise packed compile act",
    "Report": "sections",
    "Run": "log record outcome",
    "Study": "logs",
}


class PublicMembers(griffe.Extension):
    def on_attribute_instance(self, *, attr, agent, **_):
        """A field's meaning is the comment at the end of its line."""
        if comment := agent.code.splitlines()[attr.endlineno - 1].partition("  # ")[2]:
            attr.docstring = griffe.Docstring(f"{comment[0].upper()}{comment[1:]}.")

    def on_class_members(self, *, cls, **_):
        settings = [
            name for name, member in cls.attributes.items() if str(member.value).startswith("setting(")
        ]
        for name in {*INTERNAL.get(cls.name, "").split(), *settings}:
            cls.members.pop(name, None)
