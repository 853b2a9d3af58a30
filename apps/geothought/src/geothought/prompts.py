"""What the models are told."""

SOLVE = (
    "Solve the geometry problem. Reason step by step inside <think> and </think>, "
    "then give only the final answer inside <answer> and </answer>."
)
SOLVE_DIRECTLY = "Solve the geometry problem. Give only the final answer, inside <answer> and </answer>."

NEW_QUESTIONS = """\
This diagram comes with the following geometry problem:

{question}

Write {count} new problems about the same diagram, in English.
- Change both what is given and what is asked from one problem to the next, and vary the wording.
- Stay true to the diagram: use its points, and contradict nothing that is drawn or labelled in it.
- Each problem is read alone with the diagram, so state every condition that it needs.
- Each has one short answer, such as a number, an expression or a ratio. No proofs and no choices.

Reply with only a JSON list, without answers: [{{"question": "..."}}, {{"question": "..."}}]"""
