"""What the console and the report say of a run's teacher, from the teacher's metrics.json."""

from typing import Any


def teaching_in_words(teacher: dict[str, Any]) -> str:
    name = "{name} (licence: {licence})".format_map(teacher)
    if teacher.get("weight") == 0:
        return f"The teacher {name} was tried. {lead_in_words(teacher)}"
    line = f"Every trained model also learned from {name}"
    line += f", which scores {teacher['cross_validated_accuracy']:.1%} in cross-validation."
    if "weight" in teacher:
        line += f" {lead_in_words(teacher)}"
    if teacher["unlabelled"]:
        line += f" This teacher labelled {teacher['unlabelled']:,} unlabelled photos for them."
    if count := teacher["unlabelled_held_out"]:
        line += f" {count:,} of those stood in for the validation images, which were trained on."
    return line


def lead_in_words(teacher: dict[str, Any]) -> str:
    line = "On {held_out:,} held-out images it scores {held_out_score:.1%}".format_map(teacher)
    if "student_score" not in teacher:
        return f"{line}."
    weight = teacher["weight"]
    use = {0: "is not used", 1: "is used in full"}.get(weight, f"has a weight of {weight:.2f}")
    return f"{line}, and a briefly trained model {teacher['student_score']:.1%}, so it {use}."
