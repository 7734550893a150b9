// The heading and the hint of each kind of screen, and the heading of each kind of section.

const HOW = "Select photos, and press a class or its number.";

export const SCREENS = {
  random: ["Photos from across the set", HOW],
  typical: ["Typical photos from across the set", HOW],
  unsuggested: ["More photos to label", `The teacher does not know these classes well enough to suggest any. ${HOW}`],
  suggested: ["Check the suggestions", "These labels would help most. Correct the wrong ones, and then accept the rest."],
  test: ["Test photos", "These were drawn at random and have no suggestions, so that your model's score is honest. Label or drop every one, since any that you skip will come back."],
  points: ["Mark every object", "Choose a class, and click the middle of each object. Click a point to remove it."],
  undone: ["Undone", "These photos are as they were before that change."],
  done: ["Every photo has a label", "Review the doubtful labels, or go to Finish."],
  labelled: ["Labelled photos", "The latest come first. To change a label, select the photo and press a class. Space shows a photo larger."],
  review: ["Review", "Correct the wrong labels, or press S to take a suggestion. Then confirm the rest, which are never doubted again."],
  "review, unjudged": ["Review", "The teacher cannot judge these labels, so most of those below may be right. Correct any wrong ones, and confirm the rest."],
  reviewed: ["Nothing to review", "No label is in doubt, and no copies are left to look at."],
  reading: ["Review", "The teacher is still reading the labelled photos. They will appear here when it has finished."],
  "no labels": ["Nothing to review", "No photo has a class yet."],
  crop: ["The region to look at", "If only part of the frame matters, drag a box around it. The model then spends all its pixels there."],
  finish: ["Finish", ""],
};

export const SECTIONS = {
  doubts: "Probably wrong",
  "least sure": "The labels that the teacher is least sure of",
  "two labels": "Copies with two labels",
  "two splits": "Copies in two splits: drop the training one",
  copies: "Copies",
};

export const FIRST_CLASS = "Start by adding your classes: type a name, and press Enter.";
export const NEXT_CLASS = "Type the name of a class, and press Enter. When you are done, press Enter again to go to the photos.";
