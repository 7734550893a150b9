/* The count may be larger than the array, and is -1 if the model could not run. */
model_point points[32];
int count = classifier_locate(frame, width, height, 0, format, points, 32);
for (int i = 0; i < count && i < 32; i++)
    printf("%s at %d, %d\n", model_class_names[points[i].class_index],
           (int)(points[i].x + 0.5f), (int)(points[i].y + 0.5f));
