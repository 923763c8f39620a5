<?xml version="1.0"?>
<opencv_storage>
<generator>Boxwood</generator>
<image_width>640</image_width>
<image_height>480</image_height>
<camera_matrix type_id="opencv-matrix">
  <rows>3</rows>
  <cols>3</cols>
  <dt>d</dt>
  <data>530.0 0.0 322.0 0.0 528.0 236.0 0.0 0.0 1.0</data>
</camera_matrix>
<distortion_coefficients type_id="opencv-matrix">
  <rows>5</rows>
  <cols>1</cols>
  <dt>d</dt>
  <data>-0.2 0.05 0.001 0.0 0.0</data>
</distortion_coefficients>
<ground_homography type_id="opencv-matrix">
  <rows>3</rows>
  <cols>3</cols>
  <dt>d</dt>
  <data>0.011990634014821174 0.008819908046716764 0.26127903610917064 -0.0005674667628812088 0.023678036420413096 -0.12551842840287286 -0.00024033878671410463 0.0025477958349831974 0.9819682137768332</data>
</ground_homography>
</opencv_storage>
