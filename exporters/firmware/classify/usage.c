classifier_result result;
if (!classifier_run(frame, width, height, 0, format, &result)) puts("The model could not run.");
else if (result.unsure) puts("unsure");
else printf("%s %d%%\n", model_class_names[result.class_index], (int)(100 * result.probability + 0.5f));
